"""Reading a model's reply as candidate ids. This package is private.

`answers` holds the three parsers. They take these steps:

1. `cleanup` removes the model's thoughts, and rewrites escapes and unusual digits.
2. `find_lists` finds every list of numbers or ids in the text, and `title_lists` every list of
   titles. Both use `line_lists` for lists with one entry on each line. `entries` and `titles` tell
   which candidate an entry names.
3. `pick_list` reads the words before each list, and decides which list is the answer.

Each pattern either cannot backtrack or has a bounded reach, so the time is linear in the reply.
"""
