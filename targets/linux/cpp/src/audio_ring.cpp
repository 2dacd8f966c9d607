#include "deployed/audio_ring.hpp"

#include <algorithm>

namespace deployed {

AudioRing::AudioRing(const Options& options)
    : options_(options),
      pool_(options.clips, options.window),
      ring_(options.window + options.backlog * options.hop) {
    if (!options.hop || options.hop > options.window || !options.clips) {
        throw Error("an audio ring needs a hop from 1 to its window, and at least one clip");
    }
}

void AudioRing::write(const std::int16_t* samples, std::size_t count) {
    std::unique_lock<std::mutex> lock(mutex_);
    while (count && !closed_) {
        const std::size_t room = ring_.size() - (end_ - start_), at = end_ % ring_.size();
        if (room) {
            const std::size_t piece = std::min({count, room, ring_.size() - at});
            std::copy_n(samples, piece, &ring_[at]);
            samples += piece;
            count -= piece;
            end_ += piece;
            changed_.notify_all();
        } else if (options_.overflow == Overflow::block) {
            changed_.wait(lock);
        } else {
            start_ += options_.hop;
            ++dropped_;
        }
    }
}

std::optional<Clip> AudioRing::read() {
    const std::size_t window = options_.window;
    const std::shared_ptr<std::int16_t> buffer = pool_.borrow();
    std::unique_lock<std::mutex> lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || end_ - start_ >= window; });
    if (end_ - start_ < window) return std::nullopt;
    const std::size_t at = start_ % ring_.size(), head = std::min(window, ring_.size() - at);
    std::copy_n(ring_.data(), window - head, std::copy_n(&ring_[at], head, buffer.get()));
    start_ += options_.hop;
    changed_.notify_all();
    return Clip{buffer, window};
}

void AudioRing::close() {
    const std::lock_guard<std::mutex> lock(mutex_);
    closed_ = true;
    changed_.notify_all();
}

std::uint64_t AudioRing::dropped() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    return dropped_;
}

}  // namespace deployed
