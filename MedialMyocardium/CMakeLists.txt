# Written by Testing/extension/shipped_files.py. Run it after adding or removing a file.
slicerMacroBuildScriptedModule(
  NAME MedialMyocardium
  SCRIPTS
    MedialMyocardium.py
  RESOURCES
    Resources/Icons/MedialLandmark0.svg
    Resources/Icons/MedialLandmark1.svg
    Resources/Icons/MedialLandmark2.svg
    Resources/Icons/MedialLandmark3.svg
    Resources/Icons/MedialLandmark4.svg
    Resources/Icons/MedialLandmark5.svg
    Resources/Icons/MedialMyocardium.svg
    Resources/UI/MedialMyocardium.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT MedialMyocardium.py)
endif()
