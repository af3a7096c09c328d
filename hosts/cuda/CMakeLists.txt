# libdynattn_cuda, when DYNATTN_CUDA asks for it, and its host twin for the tests.
if(NOT DYNATTN_CUDA AND NOT DYNATTN_EMULATION)
  return()
endif()

enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

set(kernels xm tile_attend tile_pack tile_select vectors prepare tile_distances tile_draw
  tile_merge tile_report tile_threshold)
list(TRANSFORM kernels REPLACE ".+" "kernels/\\0.cu")
set(host_sources host/attention.c host/problem.c host/rounds.c host/settings.c host/vectors.c)

# Arguments are checked by a private copy of the CPU library's code, so that both refuse alike.
function(dynattn_configure_back_end target)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
    PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE dynattn_static m)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  dynattn_configure_target(${target})
endfunction()

if(DYNATTN_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  enable_language(CUDA)
  add_library(dynattn_cuda SHARED ${kernels} device/runtime.cu ${host_sources})
  add_library(dynattn::cuda ALIAS dynattn_cuda)
  dynattn_configure_back_end(dynattn_cuda)
  target_include_directories(dynattn_cuda PRIVATE device)
  set_target_properties(dynattn_cuda PROPERTIES
    EXPORT_NAME cuda CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Static)
  # The choice of kernels at run time relies on both being there. Later GPUs compile the PTX.
  set(flags
    -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80
    -gencode=arch=compute_90a,code=sm_90a -Xptxas=-warn-spills,-warn-lmem-usage)
  if(DYNATTN_WERROR)
    list(APPEND flags -Werror=all-warnings -Xptxas=-Werror)
  endif()
  target_compile_options(dynattn_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
  dynattn_install_library(dynattn_cuda)
endif()

if(DYNATTN_EMULATION)
  add_library(dynattn_twin STATIC twin/async.cpp twin/matrix.cpp twin/runtime.cpp twin/warp.cpp)
  target_include_directories(dynattn_twin PUBLIC twin . ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(dynattn_twin PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
  dynattn_configure_target(dynattn_twin)

  # A source has one language, so the twin compiles each kernel through a line of C++.
  foreach(kernel IN LISTS kernels)
    file(CONFIGURE OUTPUT ${kernel}.cpp CONTENT "#include \"${kernel}\" // NOLINT\n")
    list(APPEND twin_kernels ${CMAKE_CURRENT_BINARY_DIR}/${kernel}.cpp)
  endforeach()
  # Optimising the kernels takes longer than it saves; the time goes on the twin's products.
  set_source_files_properties(${twin_kernels} PROPERTIES
    COMPILE_OPTIONS $<IF:$<CONFIG:Release>,-O1,-O0>)
  set_source_files_properties(twin/matrix.cpp PROPERTIES COMPILE_OPTIONS -O3)
  add_library(dynattn_cuda_twin SHARED ${twin_kernels} twin/landings.cpp ${host_sources})
  dynattn_configure_back_end(dynattn_cuda_twin)
  target_link_libraries(dynattn_cuda_twin PRIVATE dynattn_twin)
  target_compile_definitions(dynattn_cuda_twin PRIVATE GPU_BITMAP_BYTES=1024)

  set(tests ${PROJECT_SOURCE_DIR}/tests/cuda)
  dynattn_add_test(cuda_twin SOURCES ${tests}/test_twin.cpp LIBRARIES dynattn_twin)
  dynattn_add_test(cuda_api SOURCES ${tests}/test_api.c LIBRARIES dynattn_cuda_twin)
endif()
