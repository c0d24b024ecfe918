"""Tables, figures, the finding and the report, all derived from a `StudyAnalysis`."""
