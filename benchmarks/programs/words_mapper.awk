{ for (field = 1; field <= NF; field++) print prefix $field "\t1" }
