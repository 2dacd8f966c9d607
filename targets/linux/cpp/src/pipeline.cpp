// One mutex guards all of the state. Stages, and the destructors of inputs, run without it.
#include "deployed/pipeline.hpp"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace deployed::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

struct Job {
    std::unique_ptr<Work> work;
    Clock::time_point queued{};
    std::size_t context = 0;
    int next = preprocess;
    bool taken = false;    // by a thread
    bool settled = false;  // its future is ready
    std::exception_ptr error{};
};
using Jobs = std::list<Job>;

void record(Timing& timing, Clock::duration duration) {
    ++timing.count;
    timing.total += duration;
    timing.worst = std::max<Timing::Milliseconds>(timing.worst, duration);
}

template <class Reason>
void refuse(Job& job, std::uint64_t& counter) {
    ++counter;
    job.settled = true;
    job.work->fail(std::make_exception_ptr(Reason()));
}

}  // namespace

class Scheduler::State {
public:
    explicit State(const PipelineOptions& options) : options_(options) {
        if (!options.queue || !options.workers) throw Error("queue and workers must be at least 1");
        for (auto context = options.contexts(); context--;) free_contexts_.push_back(context);
    }

    ~State() { close(false); }

    void start() {
        if (options_.timeout) threads_.emplace_back(&State::watch, this);
        if (options_.mode == Mode::serial) return spawn(preprocess, postprocess, inference);
        const bool apart = options_.mode == Mode::three_stage;
        spawn(preprocess, preprocess, preprocess);
        for (std::size_t worker = 0; worker < options_.workers; ++worker) {
            spawn(inference, apart ? inference : postprocess, inference);
        }
        if (apart) spawn(postprocess, postprocess, postprocess);
    }

    void submit(std::unique_ptr<Work> work) {
        Jobs held;
        Job& job = held.emplace_back(Job{std::move(work)});
        Lock lock(mutex_);
        const auto has_room = [&] { return closed_ || waiting_.size() < options_.queue; };
        if (options_.overflow == Overflow::block) {
            if (!options_.timeout) {
                changed_.wait(lock, has_room);
            } else if (!changed_.wait_for(lock, *options_.timeout, has_room)) {
                return refuse<TimedOut>(job, statistics_.timed_out);
            }
        }
        if (closed_) return refuse<Closed>(job, statistics_.cancelled);
        job.queued = Clock::now();
        waiting_.splice(waiting_.end(), held);
        if (waiting_.size() > options_.queue) {
            held.splice(held.end(), waiting_, waiting_.begin());
            refuse<Dropped>(held.front(), statistics_.dropped);
        }
        changed_.notify_all();
    }

    void close(bool finish_queue) {
        Jobs cancelled;
        Lock lock(mutex_);
        closed_ = true;
        if (!finish_queue) cancelled.swap(waiting_);
        for (Job& job : cancelled) refuse<Closed>(job, statistics_.cancelled);
        changed_.notify_all();
        lock.unlock();
        cancelled.clear();
        const std::lock_guard<std::mutex> joining(joining_);
        for (; !threads_.empty(); threads_.pop_back()) threads_.back().join();
    }

    Statistics statistics() {
        const Lock lock(mutex_);
        return statistics_;
    }

private:
    void spawn(Stage first, Stage last, Stage heaviest) {
        threads_.emplace_back([this, first, last, heaviest] {
            const Pinned pinned(options_.cores[heaviest]);
            serve(first, last);
        });
    }

    bool finished() const { return closed_ && waiting_.empty() && active_.empty(); }

    void serve(Stage first, Stage last) {
        Lock lock(mutex_);
        while (!finished()) {
            Job* job = first == preprocess ? begin_next() : ready_for(first);
            if (!job) {
                changed_.wait(lock);
                continue;
            }
            job->taken = true;
            while (job->next <= last) advance(*job, lock);
            job->taken = false;
            changed_.notify_all();
            if (last == postprocess) deliver_oldest(lock);
        }
    }

    // A sample leaves the queue only once a context is free, so that until then it can be dropped.
    Job* begin_next() {
        if (waiting_.empty() || free_contexts_.empty()) return nullptr;
        active_.splice(active_.end(), waiting_, waiting_.begin());
        active_.back().context = free_contexts_.back();
        free_contexts_.pop_back();
        changed_.notify_all();
        return &active_.back();
    }

    Job* ready_for(Stage stage) {
        for (Job& job : active_) {
            if (job.next == stage && !job.taken) return &job;
            if (stage == postprocess) break;
        }
        return nullptr;
    }

    void advance(Job& job, Lock& lock) {
        const auto stage = static_cast<Stage>(job.next++);
        // Workers may finish out of turn.
        if (stage == postprocess) changed_.wait(lock, [&] { return &job == &active_.front(); });
        if (job.settled || job.error) return;
        lock.unlock();
        const auto began = Clock::now();
        try {
            job.work->run(stage, job.context);
        } catch (...) {
            job.error = std::current_exception();
        }
        const auto took = Clock::now() - began;
        lock.lock();
        record(statistics_.stages[stage], took);
    }

    void deliver_oldest(Lock& lock) {
        Jobs done;
        done.splice(done.end(), active_, active_.begin());
        Job& job = done.front();
        free_contexts_.push_back(job.context);
        if (!job.settled && job.error) {
            ++statistics_.failed;
            job.work->fail(std::move(job.error));
        } else if (!job.settled) {
            ++statistics_.completed;
            record(statistics_.latency, Clock::now() - job.queued);
            job.work->succeed();
        }
        release(done, lock);
    }

    // A thread of its own, so that a caller hears of a time-out even while a stage hangs.
    void watch() {
        Lock lock(mutex_);
        while (!finished()) {
            const auto begun = std::find_if(active_.begin(), active_.end(),
                                            [](const Job& job) { return !job.settled; });
            const bool has_begun = begun != active_.end();
            if (!has_begun && waiting_.empty()) {
                changed_.wait(lock);
                continue;
            }
            Job& oldest = has_begun ? *begun : waiting_.front();
            const auto deadline = oldest.queued + *options_.timeout;
            if (Clock::now() < deadline) {
                changed_.wait_until(lock, deadline);
                continue;
            }
            refuse<TimedOut>(oldest, statistics_.timed_out);
            Jobs expired;
            if (!has_begun) expired.splice(expired.end(), waiting_, waiting_.begin());
            release(expired, lock);
        }
    }

    void release(Jobs& jobs, Lock& lock) {
        changed_.notify_all();
        lock.unlock();
        jobs.clear();
        lock.lock();
    }

    const PipelineOptions options_;
    std::mutex mutex_, joining_;
    std::condition_variable changed_;
    Jobs waiting_, active_;  // oldest first
    std::vector<std::size_t> free_contexts_;
    Statistics statistics_;
    bool closed_ = false;
    std::vector<std::thread> threads_;
};

Scheduler::Scheduler(const PipelineOptions& options) : state_(std::make_unique<State>(options)) {
    state_->start();
}

Scheduler::~Scheduler() = default;

void Scheduler::submit(std::unique_ptr<Work> work) { state_->submit(std::move(work)); }

void Scheduler::close(bool finish_queue) { state_->close(finish_queue); }

Statistics Scheduler::statistics() const { return state_->statistics(); }

}  // namespace deployed::detail
