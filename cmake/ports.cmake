# The folders of kernels/ that need more than the architecture's baseline, and the flags that each
# is compiled with. Nothing else gets them, so the binary stays portable.
set(x86_ports avx2 avxvnni avx512 avx512vnni)
set(arm_ports neon)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avxvnni_flags ${avx2_flags} -mavxvnni)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(avx512vnni_flags ${avx512_flags} -mavx512vnni)
set(neon_flags -march=armv8.2-a+dotprod)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(native_ports ${x86_ports})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(native_ports ${arm_ports})
endif()

foreach(port ${x86_ports} ${arm_ports})
  file(GLOB ${port}_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/${port}/*.c)
  if(port IN_LIST native_ports)
    set_source_files_properties(${${port}_sources} PROPERTIES COMPILE_OPTIONS "${${port}_flags}")
  else()
    list(REMOVE_ITEM library_sources ${${port}_sources})
  endif()
endforeach()
