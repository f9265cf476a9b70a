from rmpcgen.cli import app

app(prog_name="rmpcgen")
