#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

namespace deployed {

// Buffers that are allocated once and lent out. A loan may outlive the pool.
template <class Value>
class BufferPool {
public:
    BufferPool(std::size_t buffers, std::size_t length) : shelf_(std::make_shared<Shelf>()) {
        shelf_->values.resize(buffers * length);
        while (buffers--) shelf_->free.push_back(shelf_->values.data() + buffers * length);
    }

    // Waits for a free buffer, which comes back when the last copy of the pointer goes.
    std::shared_ptr<Value> borrow() {
        std::unique_lock<std::mutex> lock(shelf_->mutex);
        shelf_->returned.wait(lock, [&] { return !shelf_->free.empty(); });
        Value* buffer = shelf_->free.back();
        shelf_->free.pop_back();
        lock.unlock();
        return std::shared_ptr<Value>(buffer, [shelf = shelf_](Value* lent) {
            const std::lock_guard<std::mutex> guard(shelf->mutex);
            shelf->free.push_back(lent);
            shelf->returned.notify_one();
        });
    }

private:
    struct Shelf {
        std::mutex mutex;
        std::condition_variable returned;
        std::vector<Value> values;
        std::vector<Value*> free;
    };
    std::shared_ptr<Shelf> shelf_;
};

}  // namespace deployed
