from heartfit.myocardium.long_axis.labeling import remove_atrial_protrusions
from heartfit.structures import LA
from Testing.myocardium.long_axis.drawn_views import draw_view


def test_remove_atrial_protrusions_erases_vein_also_in_frame_where_it_is_wide():
    expected = draw_view().labels
    labels = expected.copy()
    labels[:, 2:26, 41:49] = LA.label
    labels[5, 2:26, 33:57] = LA.label
    remove_atrial_protrusions(labels)
    assert not labels[:, :14].any()
    assert (labels == expected)[expected > 0].mean() > 0.999
