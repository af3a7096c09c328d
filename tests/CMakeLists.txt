set(source_dir ${PROJECT_SOURCE_DIR}/src)

add_library(test_runner STATIC c/runner/runner.c c/runner/main.c)
target_include_directories(test_runner PUBLIC c/runner)
dynattn_configure_target(test_runner)

add_library(test_support STATIC c/support/fixtures.c c/support/oracle.c c/support/draw.c
  c/support/hard_inputs.c)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_support PUBLIC test_runner m)
dynattn_configure_target(test_support)

add_executable(digest c/digest.c)
target_link_libraries(digest PRIVATE test_support dynattn)
dynattn_configure_target(digest)

add_library(differential_cases OBJECT c/differential.c)
target_link_libraries(differential_cases PUBLIC test_support)
dynattn_configure_target(differential_cases)
function(add_differential name library)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE differential_cases test_support ${library})
  dynattn_configure_target(${name})
endfunction()
add_differential(differential dynattn)

# The kernels are private, so their checks link a static library.
file(GLOB kernel_checks CONFIGURE_DEPENDS c/kernels/*.c)
add_library(kernel_checks OBJECT ${kernel_checks})
target_include_directories(kernel_checks PRIVATE ${source_dir})
target_link_libraries(kernel_checks PUBLIC test_support)
dynattn_configure_target(kernel_checks)
function(add_kernel_checks name library)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE kernel_checks test_support ${library})
  dynattn_configure_target(${name})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# The tests that a set meets under emulation, besides the differential cases.
function(add_emulated_tests prefix library)
  foreach(name cache steps training)
    dynattn_add_test(${prefix}_${name} SOURCES c/test_${name}.c LIBRARIES test_support ${library})
    target_compile_definitions(test_${prefix}_${name} PRIVATE TEST_EMULATED)
  endforeach()
endfunction()

if(CMAKE_CROSSCOMPILING AND DYNATTN_ARM AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_test(NAME neon_differential COMMAND differential 150 neon)
  add_test(NAME neonbf16_differential COMMAND differential 100 neonbf16 150) # with neoni8mm's kernel
  add_emulated_tests(neon dynattn)
  add_kernel_checks(neon_kernels dynattn_static)
  add_custom_target(neon_tests DEPENDS
    differential digest neon_kernels test_neon_cache test_neon_steps test_neon_training)
  return()
endif()

# Sanitizers are slow, so they get fewer cases, and other seeds.
if(CMAKE_BUILD_TYPE STREQUAL Sanitized)
  set(cases 600)
  set(emulated_cases 80)
  set(first_seed 1500)
else()
  set(cases 1500)
  set(emulated_cases 250)
  set(first_seed 0)
endif()
add_test(NAME differential COMMAND differential ${cases} any ${first_seed})
add_kernel_checks(kernels dynattn_static)

find_package(Threads REQUIRED)
file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
foreach(program IN LISTS programs)
  string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${program})
  dynattn_add_test(${name} SOURCES ${program} LIBRARIES test_support dynattn Threads::Threads)
endforeach()

dynattn_add_test(threads SOURCES c/threads.c LIBRARIES dynattn_static Threads::Threads)
target_include_directories(test_threads PRIVATE ${source_dir})
# A child forked among running threads can hang in ASan.
if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitized)
  target_compile_definitions(test_threads PRIVATE TEST_FORKS)
endif()

# A host that has OpenMP threads of its own, as PyTorch does.
find_package(OpenMP QUIET COMPONENTS C)
if(DYNATTN_OPENMP AND OpenMP_C_FOUND AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  dynattn_add_test(openmp_host SOURCES c/openmp_host.c
    LIBRARIES test_support dynattn OpenMP::OpenMP_C Threads::Threads)
endif()

# Programs that were compiled against the headers of release 0.1.0.
set(released_core dynattn)
set(released_sim dynattn_sim)
set(released_cuda dynattn_cuda_twin)
foreach(part core sim cuda)
  if(TARGET ${released_${part}})
    dynattn_add_test(released_${part} SOURCES c/released/test_${part}.c c/released/support.c
      LIBRARIES ${released_${part}})
  endif()
endforeach()

# The x86 sets that a machine may lack, compiled against a plain C <immintrin.h>.
if(DYNATTN_EMULATION AND DYNATTN_X86)
  set(emulated_sets avxvnni avx512bw avx512 avx512bf16 amx)
  list(TRANSFORM emulated_sets REPLACE ".+" "${source_dir}/kernels/x86/\\0.c" OUTPUT_VARIABLE kernels)
  add_library(dynattn_emulated STATIC c/emulation/cpu.c ${kernels}
    "$<FILTER:$<TARGET_OBJECTS:dynattn_objects>,EXCLUDE,kernels/(x86/|cpu)>")
  target_include_directories(dynattn_emulated PRIVATE c/emulation ${PROJECT_SOURCE_DIR}/include ${source_dir})
  target_compile_options(dynattn_emulated PRIVATE -O1 -Wno-psabi -ffp-contract=off)
  target_link_libraries(dynattn_emulated PRIVATE $<TARGET_PROPERTY:dynattn,LINK_LIBRARIES>)
  dynattn_configure_target(dynattn_emulated)

  add_differential(differential_emulated dynattn_emulated)
  foreach(set IN LISTS emulated_sets)
    add_test(NAME emulated_${set}
      COMMAND differential_emulated ${emulated_cases} ${set} ${first_seed})
  endforeach()
  add_emulated_tests(emulated dynattn_emulated)
  add_kernel_checks(emulated_kernels dynattn_emulated)
  dynattn_add_test(amx_refused SOURCES c/emulation/test_amx_refused.c
    LIBRARIES test_support dynattn_emulated)
  dynattn_add_test(rounding SOURCES c/emulation/test_rounding.c
    LIBRARIES test_support dynattn_emulated)
  dynattn_add_test(amx_state SOURCES c/emulation/test_amx_state.c
    LIBRARIES test_support dynattn_emulated)
  target_include_directories(test_amx_state PRIVATE ${source_dir})
  set_tests_properties(amx_refused PROPERTIES ENVIRONMENT REFUSE_AMX=1)
endif()

foreach(example attention chunked_prefill paged serving)
  add_executable(${example} ${PROJECT_SOURCE_DIR}/examples/${example}.c)
  target_link_libraries(${example} PRIVATE dynattn m)
  dynattn_configure_target(${example})
  add_test(NAME example_${example} COMMAND ${example})
endforeach()
