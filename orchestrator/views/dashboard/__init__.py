"""The dashboard. It is a process of its own and reads only what is on disk, so its crash cannot harm a run.

board.py, rows.py      what there is to show
drawing.py, panes.py   how it looks
app.py, actions.py     the main screen, and what its keys do
pager.py, dialogs.py   the screens that open over it
view.py, __main__.py   the two ends of a run's hold on it
preparing.py           what `ralph prepare` changes in that
"""
