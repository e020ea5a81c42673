"""This package puts a judged run in words, and shows it in each format.

`summarize` turns a judgement into a `Summary`, with the words in `wording`. Every report is made from a `ReportedRun`
(in `view`), which holds that summary. A report decides nothing, and changes neither the summary nor the results.
"""
