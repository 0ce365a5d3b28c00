cmake_minimum_required(VERSION 3.20.6...3.28)

project(HeartFit)

# Whoever publishes the extension sets its address in the three URLs and in HeartFit.json. The catalog's check reads
# this file as text, so the URLs cannot use variables.
set(EXTENSION_HOMEPAGE "https://example.org/SlicerHeartFit")
set(EXTENSION_CONTRIBUTORS "HeartFit contributors")
set(EXTENSION_DESCRIPTION "Segments and measures the heart in short-axis cine MRI, 3D MRI and CT, in seconds on a CPU and offline. For research only. The code is under Apache-2.0. The short-axis model is under CC BY-NC-SA 4.0 (non-commercial use only), and the other models are under CC BY-SA 4.0 or CC BY 4.0.")
set(EXTENSION_ICONURL "https://example.org/SlicerHeartFit/raw/main/Resources/HeartFit.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SlicerHeartFit/raw/main/Resources/Screenshots/myocardium-review.jpg")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE.txt")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(heartfit)
add_subdirectory(MedialMyocardium)
add_subdirectory(WholeHeartSeg)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
