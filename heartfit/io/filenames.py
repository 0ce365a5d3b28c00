"""The file names and format versions of result directories and cohorts."""

RESULT_FORMAT_VERSION = 2
MEASUREMENTS_FORMAT_VERSION = 1
COHORT_FORMAT_VERSION = 1

RESULT_MANIFEST_FILENAME = "result.json"
MEASUREMENTS_FILENAME = "measurements.json"
MEASUREMENTS_TABLE_FILENAME = "measurements.csv"
FIT_STATE_FILENAME = "fit.npz"
IMAGE_FILENAME = "image.nrrd"
LANDMARKS_FILENAME = "landmarks.mrk.json"
LONG_AXIS_FILENAME = "long_axis.packed"
REPORT_FILENAME = "report.html"
DICOM_SR_FILENAME = "measurements.dcm"
THUMBNAIL_FILENAME = "thumbnail.jpg"
SURFACES_DIRECTORY = "surfaces"
EXPORT_DIRECTORY = "export"
OUTDATED_EXPORT_DIRECTORY = "export-outdated"

COHORT_REGISTRY_FILENAME = "cohort.json"
COHORT_TABLE_FILENAME = "cohort.csv"
COHORT_CURVES_FILENAME = "curves.csv"
COHORT_LOCK_FILENAME = ".cohort.lock"
COHORT_INDEX_FILENAME = "index.html"
CASES_DIRECTORY = "cases"
