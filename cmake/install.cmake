# What `cmake --install` and a wheel hold.

if(SKBUILD)
  # A wheel cannot hold links, so its library is one file without a version in its name.
  set_property(TARGET ptq_shared PROPERTY VERSION)
  set_property(TARGET ptq_shared PROPERTY SOVERSION)
  install(TARGETS ptq_shared LIBRARY DESTINATION ptq)
  install(TARGETS quantize RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()
