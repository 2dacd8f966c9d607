# A payload holds only the engines that it needs. Each is built if its SDK is found. Without the
# accelerator's, the program falls back to the CPU model, and says so each time that it starts.
set(engines "")

# HEADERS and LIBRARY are alternative names. NEEDS names further libraries, all of them needed.
function(add_engine name)
  cmake_parse_arguments(PARSE_ARGV 1 sdk "" "" "HEADERS;FOLDERS;LIBRARY;NEEDS")
  if(NOT EXISTS "${PROJECT_SOURCE_DIR}/src/engines/${name}.cpp")
    return()
  endif()
  string(TOUPPER ${name} key)
  find_path(${key}_INCLUDE_DIR NAMES ${sdk_HEADERS} PATH_SUFFIXES ${sdk_FOLDERS})
  find_library(${key}_LIBRARY NAMES ${sdk_LIBRARY})
  if(NOT ${key}_INCLUDE_DIR OR NOT ${key}_LIBRARY)
    message(WARNING "BUILDING WITHOUT ${name}. Add its SDK to CMAKE_PREFIX_PATH, or set "
                    "${key}_INCLUDE_DIR and ${key}_LIBRARY.")
    return()
  endif()
  get_filename_component(folder "${${key}_LIBRARY}" DIRECTORY)
  foreach(library IN LISTS sdk_NEEDS)
    find_library(${library}_LIBRARY ${library} HINTS "${folder}" REQUIRED)
    target_link_libraries(deployed PRIVATE "${${library}_LIBRARY}")
  endforeach()
  target_sources(deployed PRIVATE src/engines/${name}.cpp)
  target_compile_definitions(deployed PRIVATE DEPLOYED_${key})
  target_include_directories(deployed SYSTEM PRIVATE "${${key}_INCLUDE_DIR}")
  target_link_libraries(deployed PRIVATE "${${key}_LIBRARY}")
  set(engines ${engines} ${name} PARENT_SCOPE)
endfunction()

add_engine(onnxruntime HEADERS onnxruntime_cxx_api.h
           FOLDERS onnxruntime onnxruntime/core/session LIBRARY onnxruntime)
add_engine(litert HEADERS tflite/interpreter.h tensorflow/lite/interpreter.h
           LIBRARY tensorflow-lite tensorflowlite)
add_engine(rknn HEADERS rknn_api.h LIBRARY rknnrt)
add_engine(tensorrt HEADERS NvInfer.h LIBRARY nvinfer NEEDS nvinfer_plugin nvonnxparser)

if(NOT engines)
  message(FATAL_ERROR "No engine's SDK was found, so nothing could run the model.")
endif()

if(tensorrt IN_LIST engines)
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(deployed PRIVATE CUDA::cudart)
  if(CUDAToolkit_NVCC_EXECUTABLE)
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}" CACHE FILEPATH "")
    set(CMAKE_CUDA_ARCHITECTURES 87 CACHE STRING "Orin's compute capability")
    enable_language(CUDA)
    target_sources(deployed PRIVATE src/engines/tensorrt_frames.cu)
    target_compile_definitions(deployed PRIVATE DEPLOYED_GPU_FRAMES)
    set_target_properties(deployed PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Shared
                          CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  endif()
endif()
