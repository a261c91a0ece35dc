# The changelog's upgrade steps, as edits to the examples in the last release's manual.
s/\.(adjustable|settle_exactly)\(\)//g
