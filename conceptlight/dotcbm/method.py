"""What shared code knows of DOT-CBM."""

from conceptlight.methods import Method

TO_MARK = "to-mark.csv"
LABELLED_TABLE = "concepts-model-labelled.csv"

METHOD = Method(
    stored_class="conceptlight.dotcbm.stored:StoredDOTCBM",
    models={"dotcbm": "DOT-CBM"},
    baseline="probe",
    storing_stage="head",
    files={
        "encode": (LABELLED_TABLE,),
        "places": (TO_MARK,),
        "report": ("figures/heatmaps.png", "figures/interventions.png", "figures/interventions.csv"),
    },
    figures=("class_concepts", "confused_pair"),
)
