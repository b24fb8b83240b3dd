# Finds libhdf5, without MPI, which only the module libweft-hdf5.so is linked to. Not through
# FindHDF5, which runs the library's compiler wrapper, and that of conda-forge names its own compiler.
set(suffixes PATH_SUFFIXES hdf5/serial) # Debian's folders
find_path(WEFT_hdf5_HEADERS hdf5_hl.h ${suffixes})
find_library(WEFT_hdf5_LIBRARY hdf5 ${suffixes})
find_library(WEFT_hdf5_hl_LIBRARY hdf5_hl ${suffixes})

if(NOT WEFT_HDF5)
  set(WEFT_HDF5_SUMMARY "no, as WEFT_HDF5 is off")
elseif(NOT WEFT_hdf5_HEADERS OR NOT WEFT_hdf5_LIBRARY OR NOT WEFT_hdf5_hl_LIBRARY)
  set(WEFT_HDF5_SUMMARY "no, as libhdf5 was not found")
else()
  set(WEFT_HDF5_SUMMARY "yes, with ${WEFT_hdf5_LIBRARY}")
  add_library(Found::hdf5 INTERFACE IMPORTED)
  target_link_libraries(Found::hdf5 INTERFACE ${WEFT_hdf5_hl_LIBRARY} ${WEFT_hdf5_LIBRARY})
  target_include_directories(Found::hdf5 INTERFACE ${WEFT_hdf5_HEADERS})
endif()
