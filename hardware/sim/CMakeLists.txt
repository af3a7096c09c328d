add_library(dynattn_sim SHARED
  blocks.c dense.c design.c dsa.c dynax.c dynax_execute.c dynax_host.c dynax_select.c error.c
  front_end.c hardware.c job.c memory.c model.c pipeline.c report.c run.c salo.c sanger.c window.c)
add_library(dynattn::sim ALIAS dynattn_sim)
set_target_properties(dynattn_sim PROPERTIES EXPORT_NAME sim)
target_link_libraries(dynattn_sim PUBLIC dynattn PRIVATE m)
dynattn_configure_target(dynattn_sim)
dynattn_install_library(dynattn_sim)

if(DYNATTN_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/sim tests)
endif()
