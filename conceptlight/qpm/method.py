"""What shared code knows of QPM and MonoQPM."""

from conceptlight.methods import Method

METHOD = Method(
    stored_class="conceptlight.qpm.stored:StoredQPM",
    models={"unnamed": "Unnamed", "qpm": "QPM", "ward1": "Ward1", "ward2": "Ward2", "monoqpm": "MonoQPM"},
    baseline="qpm",
    storing_stage="finetune",
    files={
        "finetune": ("study/notes.json", "study/lineage.json"),
        "split": ("study/others/*.json",),
    },
    large_files=("study/codes.npy",),
    figures=("parts", "hierarchy", "ward_sweep", "temperature", "feature_origin", "class_concepts", "confused_pair"),
    count_features=lambda description: len(description["inactive_value"]),
)
