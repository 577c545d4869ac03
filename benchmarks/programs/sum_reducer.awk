BEGIN { FS = OFS = "\t" }
{ key = $1 "" }
NR > 1 && key != previous { print previous, total; total = 0 }
{ previous = key; total += $2 }
END { if (NR > 0) print previous, total }
