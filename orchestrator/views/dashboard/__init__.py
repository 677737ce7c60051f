"""The dashboard: it draws the board, and takes decisions through `decisions`, as the commands do.

In a run it is a process of its own, so the run outlives its crash.

view.py, __main__.py   the two ends of a run's hold on it
reader.py              follows the board and the journal
drawing.py, panes.py   how it looks
app.py, actions.py     the main screen, and what its keys do
pager.py, dialogs.py   the screens that open over it
"""
