foreach(name arithmetic design properties timing)
  dynattn_add_test(sim_${name} SOURCES test_${name}.c support.c LIBRARIES dynattn_sim)
endforeach()
