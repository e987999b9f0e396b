"""Recording a run on a tape."""
