#pragma once

#include <optional>

#include "deployed/buffer_pool.hpp"
#include "deployed/pipeline.hpp"
#include "deployed/samples.hpp"

namespace deployed {

// Turns a stream of PCM into overlapping clips. One thread writes, and one reads.
class AudioRing {
public:
    struct Options {
        std::size_t window = 0;   // Samples in a clip: Runner::clip_length().
        std::size_t hop = 0;      // From the start of one clip to the next; at most `window`.
        std::size_t backlog = 4;  // How many hops the reader may fall behind.
        std::size_t clips = 4;    // How many may be in use: the pipeline's queue and two more.
        Overflow overflow = Overflow::drop_oldest;  // A microphone cannot wait.
    };

    explicit AudioRing(const Options& options);

    void write(const std::int16_t* samples, std::size_t count);

    // Waits for the next clip. There is none once the ring is closed and holds no whole window.
    std::optional<Clip> read();

    void close();

    // The clips that were overwritten before they were read.
    std::uint64_t dropped() const;

private:
    const Options options_;
    BufferPool<std::int16_t> pool_;
    mutable std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::int16_t> ring_;
    std::uint64_t start_ = 0, end_ = 0, dropped_ = 0;  // Positions count from the stream's start.
    bool closed_ = false;
};

}  // namespace deployed
