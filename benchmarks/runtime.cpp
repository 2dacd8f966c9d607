// runtime FRAMES MS MS MS: frames a second in each mode, with stages that wait that long.
#include <cstdio>
#include <string>
#include <thread>

#include "deployed/pipeline.hpp"

using namespace deployed;
using Clock = std::chrono::steady_clock;

int main(int, char** words) {
    const int frames = std::stoi(words[1]);
    const auto spend = [&](Stage stage) {
        const auto end = Clock::now() + std::chrono::milliseconds(std::stoi(words[2 + stage]));
        // A sleep overshoots, which would make the stage longer than it is said to be.
        std::this_thread::sleep_until(end - std::chrono::microseconds(500));
        while (Clock::now() < end) {}
    };
    for (Mode mode : {Mode::serial, Mode::two_stage, Mode::three_stage}) {
        PipelineOptions options;
        options.mode = mode;
        Pipeline<int, int> pipeline({[&](int, std::size_t) { spend(preprocess); },
                                     [&](std::size_t) { spend(inference); },
                                     [&](std::size_t) { return spend(postprocess), 0; }},
                                    options);
        const auto began = Clock::now();
        for (int frame = 0; frame < frames; ++frame) pipeline.submit(frame);
        pipeline.close();
        const std::chrono::duration<double> took = Clock::now() - began;
        const Statistics counts = pipeline.statistics();
        std::printf("%f", counts.completed / took.count());
        for (const Timing& timing : counts.stages) std::printf(" %f", timing.mean().count());
        std::printf("\n");
    }
}
