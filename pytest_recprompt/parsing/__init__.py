"""From a model's reply to candidate ids. Private.

`answers` holds the three parsers. They take these steps:

1. `cleanup` removes the model's thoughts, and rewrites escapes and unusual digits.
2. `find_lists` finds every list in the text, with `line_lists` for those with an entry a line.
   `numbers`, `ids` or `titles` tells which candidate an entry names, and `scores` orders entries
   that carry a score.
3. `pick_list` decides which of the lists is the answer.
4. `readings` notes the outcome for the engine's counts.

Each pattern either cannot backtrack or has a bounded reach, so the time is linear in the reply.
"""
