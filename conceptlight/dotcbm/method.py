"""What shared code knows of DOT-CBM."""

from conceptlight.methods import Method

METHOD = Method(
    stored_class="conceptlight.dotcbm.stored:StoredDOTCBM",
    models={"dotcbm": "DOT-CBM"},
    baseline="probe",
    storing_stage="head",
    files={"report": ("figures/heatmaps.png", "figures/interventions.png", "figures/interventions.csv")},
    figures=("class_concepts", "confused_pair"),
)
