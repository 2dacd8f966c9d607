// Three stages of any kind, overlapped. It knows nothing of models: Runner supplies those.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>

#include "deployed/cores.hpp"
#include "deployed/errors.hpp"

namespace deployed {

// Where the threads divide: none; preprocess | the rest; preprocess | inference | postprocess.
enum class Mode { serial, two_stage, three_stage };

enum class Overflow { block, drop_oldest };

enum Stage { preprocess, inference, postprocess, stage_count };

struct PipelineOptions {
    Mode mode = Mode::three_stage;
    std::size_t queue = 2;  // How many samples may wait to begin.
    Overflow overflow = Overflow::block;
    std::size_t workers = 1;  // Inferences at a time, such as one for each NPU core. 1 if serial.
    std::optional<std::chrono::milliseconds> timeout;  // For room in the queue; then for a result.
    std::array<CoreSet, stage_count> cores;  // A thread takes those of the heaviest stage it runs.

    // One for each thread, so that no stage waits for memory.
    std::size_t contexts() const {
        return mode == Mode::serial ? 1 : workers + (mode == Mode::two_stage ? 1 : 2);
    }
};

struct Timing {
    using Milliseconds = std::chrono::duration<double, std::milli>;
    std::uint64_t count = 0;
    Milliseconds total{}, worst{};
    Milliseconds mean() const { return count ? total / count : total; }
};

struct Statistics {
    // Each sample counts once, by the time that its future is ready.
    std::uint64_t completed = 0, failed = 0, dropped = 0, timed_out = 0, cancelled = 0;
    std::array<Timing, stage_count> stages;
    Timing latency;  // From the queue to the result, of completed samples.
};

namespace detail {

struct Work {
    virtual ~Work() = default;
    virtual void run(Stage stage, std::size_t context) = 0;
    virtual void succeed() = 0;
    virtual void fail(std::exception_ptr error) = 0;
};

class Scheduler {
public:
    explicit Scheduler(const PipelineOptions& options);
    ~Scheduler();
    void submit(std::unique_ptr<Work> work);
    void close(bool finish_queue);
    Statistics statistics() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace detail

// Any thread may call any method, but a stage must not call submit, close or cancel.
template <class Input, class Result>
class Pipeline {
public:
    // A sample keeps one context, a number below options.contexts(), through all three stages, and
    // has it to itself. Only `infer` may run on two threads at once.
    struct Stages {
        std::function<void(const Input&, std::size_t context)> preprocess;
        std::function<void(std::size_t context)> infer;
        std::function<Result(std::size_t context)> postprocess;
    };

    explicit Pipeline(Stages stages, const PipelineOptions& options = {})
        : stages_(std::move(stages)), scheduler_(options) {}

    // Results, and what a stage throws, arrive in the order of the calls. Dropped, TimedOut and
    // Closed arrive as they happen. The input is let go as soon as it is preprocessed.
    std::future<Result> submit(Input input) {
        auto work = std::make_unique<Sample>(stages_, std::move(input));
        auto future = work->promise.get_future();
        scheduler_.submit(std::move(work));
        return future;
    }

    // Takes no more samples, and waits for all that it has.
    void close() { scheduler_.close(true); }

    // The same, but samples that have not begun end with Closed. The destructor does this.
    void cancel() { scheduler_.close(false); }

    Statistics statistics() const { return scheduler_.statistics(); }

private:
    struct Sample final : detail::Work {
        Sample(const Stages& all, Input given) : stages(all), input(std::move(given)) {}

        void run(Stage stage, std::size_t context) override {
            if (stage == Stage::preprocess) {
                stages.preprocess(*input, context);
                input.reset();
            } else if (stage == Stage::inference) {
                stages.infer(context);
            } else {
                result.emplace(stages.postprocess(context));
            }
        }
        void succeed() override { promise.set_value(std::move(*result)); }
        void fail(std::exception_ptr error) override { promise.set_exception(std::move(error)); }

        const Stages& stages;
        std::optional<Input> input;
        std::optional<Result> result;
        std::promise<Result> promise;
    };

    const Stages stages_;
    detail::Scheduler scheduler_;
};

}  // namespace deployed
