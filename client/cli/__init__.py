"""The command lines: hadoop, hdfs, mapred, hs and howdah.

`entry_point` selects a launcher by the script's name, and the launcher imports only the module of
the requested command, because start-up time dominates a short command. A command is a function from
an argument list to an exit status. Output that Hadoop's clients parse matches Hadoop's.
"""
