"""Finds the structures whose atlas-free labels are too uncertain to measure."""

from heartfit.structures import AORTA, APPENDAGE, CHAMBERS, LA, LV, LV_WALL, TRUNK, Structure
from heartfit.whole_heart.atlas_free.prediction import CoarsePrediction
from heartfit.whole_heart.labeling.network import LABEL_TO_CLASS

# The Dice coefficient that the coarse network must expect of a structure.
MIN_CONFIDENCE = 0.8
# These are delineated from another structure, and are no more certain than it.
PARENT_STRUCTURES = {LV_WALL: LV, APPENDAGE: LA}


def find_uncertain_structures(prediction: CoarsePrediction) -> list[Structure]:
    """Return those of the measured structures whose confidence, or the chambers' mean, is below `MIN_CONFIDENCE`."""

    def is_uncertain(structure: Structure) -> bool:
        # In a scan that the network cannot read, such as one that is upside down, one chamber can still look certain.
        confidence = min(prediction.confidences[LABEL_TO_CLASS[structure.label]], prediction.chamber_confidence)
        return bool(confidence < MIN_CONFIDENCE)

    return [
        structure
        for structure in (*CHAMBERS, LV_WALL, AORTA, TRUNK, APPENDAGE)
        if is_uncertain(structure) or is_uncertain(PARENT_STRUCTURES.get(structure, structure))
    ]
