# Installs and packs the library as sources, with the scripts that find its dependencies on the user's machine.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_DATADIR}/cmake/gshard")
set(core_folder "${CMAKE_INSTALL_DATADIR}/gshard")
configure_package_config_file(cmake/gshard-config.cmake.in "${PROJECT_BINARY_DIR}/package/gshard-config.cmake"
  INSTALL_DESTINATION "${package_folder}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR core_folder NO_SET_AND_CHECK_MACRO)
# Every release serves the programs of all earlier ones.
write_basic_package_version_file("${PROJECT_BINARY_DIR}/package/gshard-config-version.cmake"
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY include/gshard TYPE INCLUDE)
install(DIRECTORY src/ DESTINATION "${core_folder}")
install(DIRECTORY cmake/library/ "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_folder}")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/gshard")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME gshard-${PROJECT_VERSION})
  set(CPACK_PACKAGE_CONTACT "The gshard project")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_NAME libgshard-dev)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE all)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libeigen3-dev, librandom123-dev, libtbb-dev, libxxhash-dev, nlohmann-json3-dev")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libdnnl-dev, libopenblas-openmp-dev, libopenmpi-dev")
  include(CPack)
endif()
