// pipeline_test NAME runs one case. Cases wait on gates, and never on how long something takes.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <set>
#include <thread>

#include "deployed/audio_ring.hpp"

using namespace deployed;
using namespace std::chrono_literals;
using Numbers = Pipeline<int, int>;
using Futures = std::vector<std::future<int>>;

#define CHECK(claim) ((claim) ? void() : (std::printf("line %d: %s\n", __LINE__, #claim), std::exit(1)))

constexpr Mode modes[] = {Mode::serial, Mode::two_stage, Mode::three_stage};

class Gate {
public:
    void open() { promise_.set_value(); }
    void wait() const { CHECK(future_.wait_for(60s) == std::future_status::ready); }

private:
    std::promise<void> promise_;
    std::future<void> future_ = promise_.get_future();
};

// A number rides through plain memory of its context, so that any sharing shows as a race.
struct Rig {
    using Hook = std::function<void(Stage, int)>;
    Rig(const PipelineOptions& options, Hook given)
        : slots(options.contexts()),
          hook(std::move(given)),
          pipeline({[this](int number, std::size_t n) { hook(preprocess, slots.at(n) = number); },
                    [this](std::size_t n) { hook(inference, slots[n]), slots[n] *= 10; },
                    [this](std::size_t n) { return hook(postprocess, slots[n] / 10), slots[n] + 1; }},
                   options) {}

    Futures submit(int first, int end) {
        Futures futures;
        for (int number = first; number < end; ++number) futures.push_back(pipeline.submit(number));
        return futures;
    }

    std::vector<int> slots;
    Hook hook;
    Numbers pipeline;
};

// Serial, with sample 0 held in inference until `release` opens.
struct Stuck {
    explicit Stuck(PipelineOptions options)
        : rig((options.mode = Mode::serial, options), [this](Stage stage, int number) {
              if (stage == inference && number == 0) entered.open(), release.wait();
          }) {
        first = rig.pipeline.submit(0);
        entered.wait();
    }
    Gate entered, release;
    Rig rig;
    std::future<int> first;
};

bool is_ready(const std::future<int>& future) { return future.wait_for(0s) == std::future_status::ready; }

// The future stays alive: the sanitizer cannot see the count that libstdc++ keeps of an exception.
template <class Expected>
bool throws(std::future<int>& future) {
    static std::vector<std::shared_future<int>> kept;
    try {
        kept.emplace_back(future.share()).get();
    } catch (const Expected&) {
        return true;
    }
    return false;
}

void results_come_in_order() {
    for (Mode mode : modes) {
        PipelineOptions options;
        options.mode = mode;
        options.workers = 3;
        int next = 0;
        Rig rig(options, [&](Stage stage, int number) {
            if (stage == inference) std::this_thread::sleep_for(number * 7 % 5 * 100us);
            if (stage == postprocess) CHECK(number == next++);
        });
        Futures futures = rig.submit(0, 100);
        futures.back().wait();
        for (int n = 0; n < 100; ++n) CHECK(is_ready(futures[n]) && futures[n].get() == 10 * n + 1);
        const Statistics counts = rig.pipeline.statistics();
        CHECK(counts.completed == 100 && counts.dropped == 0 && counts.latency.count == 100);
        for (const Timing& timing : counts.stages) CHECK(timing.count == 100 && timing.worst >= timing.mean());
        CHECK(counts.stages[inference].mean() >= 200us && counts.latency.total >= counts.stages[inference].total);
    }
}

void modes_divide_the_stages_among_threads() {
    for (std::size_t count : {1, 2, 3}) {
        PipelineOptions options;
        options.mode = modes[count - 1];
        std::thread::id threads[stage_count];
        Rig rig(options, [&](Stage stage, int) { threads[stage] = std::this_thread::get_id(); });
        rig.pipeline.submit(0).get();
        CHECK(std::set<std::thread::id>(threads, threads + 3).size() == count);
        CHECK((threads[inference] == threads[postprocess]) == (count < 3));
    }
}

void every_stage_and_worker_runs_at_once() {
    PipelineOptions options;
    options.workers = 2;
    const Stage meets_in[] = {postprocess, inference, inference, preprocess};
    Gate arrived[4];
    Rig rig(options, [&](Stage stage, int number) {
        if (stage != meets_in[number]) return;
        arrived[number].open();
        for (const Gate& gate : arrived) gate.wait();
    });
    CHECK(rig.submit(0, 4).back().get() == 31);
}

void a_full_queue_blocks() {
    Stuck stuck({});
    Futures queued = stuck.rig.submit(1, 3);
    auto blocked = std::async(std::launch::async, [&] { return stuck.rig.pipeline.submit(3); });
    CHECK(blocked.wait_for(50ms) == std::future_status::timeout);
    stuck.release.open();
    CHECK(blocked.get().get() == 31 && queued[0].get() == 11);
}

void a_full_queue_drops_the_oldest() {
    PipelineOptions options;
    options.overflow = Overflow::drop_oldest;
    Stuck stuck(options);
    Futures futures = stuck.rig.submit(1, 6);
    CHECK(stuck.rig.pipeline.statistics().dropped == 3);
    for (int n = 0; n < 3; ++n) CHECK(throws<Dropped>(futures[n]));
    stuck.release.open();
    CHECK(stuck.first.get() == 1 && futures[3].get() == 41 && futures[4].get() == 51);
}

void an_exception_reaches_only_its_caller() {
    for (Mode mode : modes) {
        PipelineOptions options;
        options.mode = mode;
        Rig rig(options, [](Stage stage, int number) {
            if (number == stage) throw std::domain_error("broken");
        });
        Futures futures = rig.submit(0, 8);
        for (int n = 0; n < 3; ++n) CHECK(throws<std::domain_error>(futures[n]));
        CHECK(futures[7].get() == 71);
        const Statistics counts = rig.pipeline.statistics();
        CHECK(counts.failed == 3 && counts.completed == 5 && counts.stages[postprocess].count == 6);
    }
}

void a_hung_stage_times_out_and_the_pipeline_recovers() {
    PipelineOptions options;
    options.timeout = 500ms;
    Stuck stuck(options);
    Futures futures = stuck.rig.submit(1, 4);
    CHECK(throws<TimedOut>(stuck.first));
    for (auto& future : futures) CHECK(throws<TimedOut>(future));
    CHECK(stuck.rig.pipeline.statistics().timed_out == 4);
    stuck.release.open();
    CHECK(stuck.rig.pipeline.submit(9).get() == 91);
    CHECK(stuck.rig.pipeline.statistics().stages[postprocess].count == 1);
}

void close_finishes_the_queue() {
    Rig rig({}, [](Stage, int) { std::this_thread::sleep_for(1ms); });
    Futures futures = rig.submit(0, 9);
    rig.pipeline.close();
    for (int n = 0; n < 9; ++n) CHECK(is_ready(futures[n]) && futures[n].get() == 10 * n + 1);
    CHECK(throws<Closed>(rig.submit(9, 10)[0]));
}

void cancel_ends_the_queue_and_frees_a_blocked_caller() {
    Stuck stuck({});
    Futures queued = stuck.rig.submit(1, 3);
    auto blocked = std::async(std::launch::async, [&] { return stuck.rig.submit(3, 4); });
    auto cancelled = std::async(std::launch::async, [&] { stuck.rig.pipeline.cancel(); });
    CHECK(throws<Closed>(queued[0]) && throws<Closed>(queued[1]) && throws<Closed>(blocked.get()[0]));
    stuck.release.open();
    cancelled.get();
    CHECK(stuck.first.get() == 1 && stuck.rig.pipeline.statistics().cancelled == 3);
}

void every_sample_ends_once_whatever_happens() {
    for (int round = 0; round < 36; ++round) {
        PipelineOptions options;
        options.mode = modes[round % 3];
        options.overflow = round / 3 % 2 ? Overflow::block : Overflow::drop_oldest;
        options.workers = 1 + round / 6 % 3;
        if (round >= 18) options.timeout = 1ms;
        Rig rig(options, [](Stage stage, int number) {
            if (number % 11 == stage) throw std::domain_error("broken");
            if (number % 7 == stage) std::this_thread::sleep_for(400us);
        });
        auto other = std::async(std::launch::async, [&] { return rig.submit(100, 160); });
        Futures mine = rig.submit(0, 40);
        auto closing = std::async(std::launch::async, [&] { rig.pipeline.close(); });
        rig.pipeline.cancel();
        const Futures theirs = other.get();
        for (const auto& future : mine) CHECK(is_ready(future));
        for (const auto& future : theirs) CHECK(is_ready(future));
        const Statistics n = rig.pipeline.statistics();
        CHECK(n.completed + n.failed + n.dropped + n.timed_out + n.cancelled == 100);
    }
}

void stages_keep_to_their_cores() {
    const CoreSet all = allowed_cores();
    PipelineOptions options;
    options.cores = {CoreSet{all.front()}, CoreSet{all.back(), 5000}, CoreSet{5000}};
    CoreSet seen[stage_count];
    Rig rig(options, [&](Stage stage, int) { seen[stage] = allowed_cores(); });
    rig.pipeline.submit(0).get();
    CHECK(seen[0] == CoreSet{all.front()} && seen[1] == CoreSet{all.back()} && seen[2] == all);
    { const Pinned pinned({all.front()}); }
    CHECK(allowed_cores() == all && !detect_cores().big.empty());
}

void a_buffer_returns_once_it_is_preprocessed() {
    BufferPool<int> pool(1, 4);
    Gate second_borrowed;
    Pipeline<std::shared_ptr<int>, int> pipeline(
        {[](auto&, std::size_t) {}, [&](std::size_t) { second_borrowed.wait(); }, [](std::size_t) { return 0; }});
    auto buffer = pool.borrow();
    const int* place = buffer.get();
    pipeline.submit(std::move(buffer));
    CHECK(pool.borrow().get() == place);
    second_borrowed.open();
}

std::vector<std::int16_t> ramp(std::size_t length) {
    std::vector<std::int16_t> samples(length);
    std::iota(samples.begin(), samples.end(), 0);
    return samples;
}

void check_clips(AudioRing& ring, int first, int hop, int last) {
    int start = first;
    for (; auto clip = ring.read(); start += hop) {
        CHECK(clip->count == 10);
        for (int n = 0; n < 10; ++n) CHECK(clip->samples.get()[n] == start + n);
    }
    CHECK(start - hop == last);
}

void the_ring_gives_overlapping_clips() {
    AudioRing ring({10, 3, 2, 1, Overflow::block});
    std::thread writer([&] {
        const auto samples = ramp(1001);
        for (std::size_t at = 0; at < 1001; at += 7) ring.write(&samples[at], 7);
        ring.close();
    });
    check_clips(ring, 0, 3, 990);
    writer.join();
    CHECK(ring.dropped() == 0);
}

void the_ring_drops_the_oldest_clips() {
    AudioRing ring({10, 3, 2, 1, Overflow::drop_oldest});
    ring.write(ramp(100).data(), 100);
    ring.close();
    check_clips(ring, 84, 3, 90);
    CHECK(ring.dropped() == 28);
}

// test_pipeline.py defines CASES: a CASE for each function above that takes and returns nothing.
int main(int, char** words) {
#define CASE(name) \
    if (std::string(words[1]) == #name) return name(), 0;
    CASES
    return 2;
}
