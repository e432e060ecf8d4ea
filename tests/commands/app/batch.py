from jobs import command_job

command_job("chore", files=["file"], fixed={"convert": lambda text: text.upper()})
command_job("chore", name="short_chore", fixed={"convert": str}, timeout=20)
