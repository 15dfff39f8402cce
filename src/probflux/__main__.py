from probflux.cli import app

app(prog_name="probflux")
