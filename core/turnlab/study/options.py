"""The options: keys that say what a command does, and are no settings of a run. Each has its meaning, for --help."""

STUDY_OPTIONS = {
    "study": "The study's name, or the path of its YAML file.",
    "scale": "Which of the study's scales to use, such as smoke, cpu or paper. By default cpu, or its only one.",
    "seeds": "A count such as 5, a list such as [3,4,5], or auto to add seeds until the primaries are decided.",
    "max_seeds": "The most seeds that seeds=auto may use.",
    "first_seed": "The seed from which seeds=auto counts, by default 0. A higher one gives fresh seeds.",
    "tuned": "The best.yaml of a search, whose settings the arms take.",
    "accept": "With accept=memory, a study starts even if it is estimated not to fit in memory.",
    "verbose": "If true, every stage, table and warning is printed.",
}
DETACH = {"detach": "If true, the work goes on by itself on SLURM, and the command returns. It needs launcher=slurm."}
COMMON = {
    "out": "The folder that receives results/ and reports/. By default the current one.",
    "scratch": "A folder for bulky files, such as weights and checkpoints. By default TURNLAB_SCRATCH, or else in out.",
    "keep": "What a finished run keeps: final (its last weights, the default), resumable (its checkpoint too) or none.",
    "redo": "With redo=stale, stages whose code or inputs have changed are run again, however long that takes.",
    "max_hours": "The most worker hours that a study may use.",
}
