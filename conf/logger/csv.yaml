_target_: spreadlab.runs.tracking.Tracker
