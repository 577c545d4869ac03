# Between double quotes, the eighth field is the event's country.
BEGIN { FS = "\""; OFS = "\t" }
{ print $8, 1 }
