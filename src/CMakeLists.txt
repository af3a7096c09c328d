file(GLOB portable_sources CONFIGURE_DEPENDS
  */*.c select/papers/*.c kernels/scalar/*.c)

add_library(dynattn_objects OBJECT ${portable_sources})
dynattn_add_instruction_sets(dynattn_objects)
target_include_directories(dynattn_objects PRIVATE ${PROJECT_SOURCE_DIR}/include .)
# No contraction, so that every instruction set quantises alike. The other two flags let plain
# loops vectorise, and change no result.
target_compile_options(dynattn_objects PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
dynattn_configure_target(dynattn_objects)

set(system_libraries m)
if(NOT WIN32 AND NOT APPLE)
  # The pool's threads never end, so dlclose() must leave their code in place. macOS does so for any
  # library with thread-local variables.
  list(APPEND system_libraries -pthread -Wl,-z,nodelete)
  set(thread_flags "-pthread -Wl,-z,nodelete")
endif()
if(DYNATTN_OPENMP AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  set_source_files_properties(core/openmp.c PROPERTIES COMPILE_DEFINITIONS DYN_OPENMP)
  list(APPEND system_libraries dl)
  string(APPEND thread_flags " -ldl")
endif()

add_library(dynattn SHARED $<TARGET_OBJECTS:dynattn_objects>)
add_library(dynattn_static STATIC $<TARGET_OBJECTS:dynattn_objects>)
set_target_properties(dynattn_static PROPERTIES OUTPUT_NAME dynattn)
foreach(library dynattn dynattn_static)
  add_library(dynattn::${library} ALIAS ${library})
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
  dynattn_configure_target(${library})
endforeach()

dynattn_install_library(dynattn)
if(NOT SKBUILD)
  include(CMakePackageConfigHelpers)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/dynattn)
  install(TARGETS dynattn_static EXPORT dynattn-targets)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/dynattn TYPE INCLUDE)
  install(EXPORT dynattn-targets NAMESPACE dynattn:: FILE dynattn-config.cmake
    DESTINATION ${package_dir})
  write_basic_package_version_file(dynattn-config-version.cmake COMPATIBILITY AnyNewerVersion)
  file(RELATIVE_PATH prefix_from_pkgconfig /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/dynattn.pc.in dynattn.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dynattn-config-version.cmake DESTINATION ${package_dir})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dynattn.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
