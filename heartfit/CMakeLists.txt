# Slicer ships only the files that are passed here, and needs their paths relative to this directory.
file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.py)
file(GLOB_RECURSE resources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *)
list(FILTER resources EXCLUDE REGEX "\\.pyc?$|(^|/)(\\.|__pycache__/|CMakeLists\\.txt$|py\\.typed$)")

slicerMacroBuildScriptedModule(
  NAME heartfit
  SCRIPTS ${scripts}
  RESOURCES ${resources}
  WITH_SUBDIR
  )
