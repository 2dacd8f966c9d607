#include "reading.hpp"

#include <fstream>
#include <sstream>
#include <stdexcept>

namespace {

template <class Value>
std::shared_ptr<const Value> read_values(std::stringstream& file, std::size_t count) {
    // A damaged header must not ask for more memory than the file could fill.
    if (!file || count * sizeof(Value) > std::size_t(file.tellp() - file.tellg())) {
        throw std::runtime_error("it is cut short");
    }
    const auto values = std::make_shared<std::vector<Value>>(count);
    file.read(reinterpret_cast<char*>(values->data()), count * sizeof(Value));
    return {values, values->data()};
}

deployed::Frame read_picture(std::stringstream& file, bool gray) {
    int width = 0, height = 0, white = 0;
    for (int* number : {&width, &height, &white}) {
        for (std::string comment; (file >> std::ws).peek() == '#';) std::getline(file, comment);
        file >> *number;
    }
    if (width < 1 || height < 1 || white != 255) throw std::runtime_error("it is no 8-bit picture");
    file.ignore();
    return {read_values<std::uint8_t>(file, std::size_t(width) * height * (gray ? 1 : 3)), width, height,
            gray ? deployed::PixelFormat::gray : deployed::PixelFormat::rgb};
}

deployed::Clip read_wav(std::stringstream& file, int rate) {
    struct {
        char kind[4];
        std::uint32_t size;
    } chunk;
    struct {
        std::uint16_t coding, channels;
        std::uint32_t rate, bytes_per_second;
        std::uint16_t block, bits;
    } format{};
    for (file.seekg(12); file.read(reinterpret_cast<char*>(&chunk), sizeof chunk);) {
        const std::string kind(chunk.kind, 4);
        const auto next = file.tellg() + std::streamoff(chunk.size) + std::streamoff(chunk.size % 2);
        if (kind == "fmt ") file.read(reinterpret_cast<char*>(&format), sizeof format);
        if (kind == "data") {
            if (format.channels != 1 || format.bits != 16 || (rate && int(format.rate) != rate)) {
                throw std::runtime_error("it is not 16-bit mono at " + std::to_string(rate) + " Hz");
            }
            return {read_values<std::int16_t>(file, chunk.size / 2), chunk.size / 2};
        }
        file.seekg(next);
    }
    throw std::runtime_error("it holds no sound");
}

}  // namespace

deployed::Sample read_sample(const std::string& path, int rate) {
    std::stringstream file;
    if (!(file << std::ifstream(path, std::ios::binary).rdbuf())) {
        throw std::runtime_error("it is missing, unreadable or empty");
    }
    std::string magic(2, ' ');
    file.read(magic.data(), 2);
    if (magic == "P5" || magic == "P6") return read_picture(file, magic == "P5");
    if (magic == "RI") return read_wav(file, rate);
    throw std::runtime_error("it is no binary PPM or PGM, and no WAV");
}
