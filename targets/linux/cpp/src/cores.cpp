#include "deployed/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace deployed {
namespace {

void move_to(const CoreSet& cores) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int core : cores) CPU_SET(core, &set);
    if (!cores.empty()) sched_setaffinity(0, sizeof set, &set);
}

int capacity_of(int core) {
    int capacity = 0;
    std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(core) + "/cpu_capacity") >> capacity;
    return capacity;
}

}  // namespace

CoreSet allowed_cores() {
    cpu_set_t set;
    CoreSet cores;
    if (sched_getaffinity(0, sizeof set, &set) != 0) return cores;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &set)) cores.push_back(core);
    }
    return cores;
}

Cores detect_cores() {
    const CoreSet allowed = allowed_cores();
    int most = 0;
    for (int core : allowed) most = std::max(most, capacity_of(core));
    Cores cores;
    for (int core : allowed) {
        const bool is_big = most == 0 || 4 * capacity_of(core) > 3 * most;
        (is_big ? cores.big : cores.little).push_back(core);
    }
    return cores;
}

Pinned::Pinned(const CoreSet& cores) : before_(allowed_cores()) {
    CoreSet usable;
    for (int core : before_) {
        if (std::count(cores.begin(), cores.end(), core)) usable.push_back(core);
    }
    move_to(usable);
}

Pinned::~Pinned() { move_to(before_); }

}  // namespace deployed
