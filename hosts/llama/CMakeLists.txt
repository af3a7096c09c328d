# libggml-dynattn, the back end for llama.cpp and its relatives. It needs none of their files.

# The part that knows no host.
set(engine attend.c groups.c hashes.c sequences.c settings.c system.c)

# It holds its own copy of the library, so that it is one file to load or to copy.
add_library(ggml-dynattn SHARED ${engine} backend.c entry.c host.c nodes.c notices.c)
target_link_libraries(ggml-dynattn PRIVATE dynattn_static ${CMAKE_DL_LIBS})
dynattn_configure_target(ggml-dynattn)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(ggml-dynattn PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  dynattn_install_library(ggml-dynattn)
else()
  install(TARGETS ggml-dynattn)
endif()

# The engine once more, with its allocations and its calls of the library passing through a spy.
if(DYNATTN_TESTS)
  add_library(spied_engine OBJECT ${engine})
  target_link_libraries(spied_engine PRIVATE dynattn)
  foreach(name malloc calloc realloc dynattn_attention dynattn_sequence_create
               dynattn_sequence_destroy dynattn_sequence_fork dynattn_sequence_crop)
    target_compile_definitions(spied_engine PRIVATE ${name}=spy_${name})
  endforeach()
  dynattn_configure_target(spied_engine)
  set(tests ${PROJECT_SOURCE_DIR}/tests/llama)
  foreach(name groups sequences)
    dynattn_add_test(llama_${name} SOURCES ${tests}/test_${name}.c ${tests}/spy.c
      LIBRARIES spied_engine dynattn ${CMAKE_DL_LIBS})
    target_include_directories(test_llama_${name} PRIVATE .)
  endforeach()
endif()
