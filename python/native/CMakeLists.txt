# dynattn._binding.native. It opens the libraries by path, so it links to none of them.
if(WIN32)
  # Here the stable ABI is a library of its own, python3.dll, which CMake finds from 3.26 on.
  find_package(Python 3.11 REQUIRED COMPONENTS Development.SABIModule)
  set(binds_to Python::SABIModule)
  set(suffix .pyd)
  add_compile_definitions(MS_WIN64=) # Python 3.11's headers set it for MSVC only
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  set(binds_to Python::Module)
  set(suffix .abi3.so)
endif()
add_library(dynattn_python MODULE
  arrays.c cache.c call.c cuda.c keywords.c library.c module.c pattern.c sequence.c sim.c stages.c
  stats.c values.c)
target_compile_definitions(dynattn_python PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(dynattn_python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(dynattn_python PRIVATE ${binds_to} ${CMAKE_DL_LIBS})
set_target_properties(dynattn_python PROPERTIES OUTPUT_NAME native PREFIX "" SUFFIX ${suffix}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/dynattn/_binding)
dynattn_configure_target(dynattn_python)
if(SKBUILD)
  install(TARGETS dynattn_python LIBRARY DESTINATION dynattn/_binding)
endif()
