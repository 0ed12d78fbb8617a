_target_: spreadlab.runs.tracking.WandbTracker
project: spreadlab
entity: null
offline: false # it is offline anyway when there is no API key
