file(GLOB_RECURSE resources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" Resources/*.svg Resources/*.png)

slicerMacroBuildScriptedModule(
  NAME WholeHeartSeg
  SCRIPTS WholeHeartSeg.py
  RESOURCES ${resources}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT WholeHeartSeg.py)
endif()
