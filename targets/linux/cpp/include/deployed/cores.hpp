#pragma once

#include <vector>

namespace deployed {

using CoreSet = std::vector<int>;

struct Cores {
    CoreSet big, little;
};

// The cores that the calling thread may run on.
CoreSet allowed_cores();

// The allowed cores, told apart by the capacity that the kernel gives them.
Cores detect_cores();

// Keeps the calling thread, and threads that it starts, on these cores while it lives. Cores that
// are offline or not allowed are left out; if none remains, nothing changes.
class Pinned {
public:
    explicit Pinned(const CoreSet& cores);
    ~Pinned();
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;

private:
    CoreSet before_;
};

}  // namespace deployed
