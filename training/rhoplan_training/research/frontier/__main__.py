from rhoplan.terminal import make_app, run
from rhoplan_training.research.frontier.command import frontier

app = make_app("Result against time.")
app.command()(frontier)

if __name__ == "__main__":
    run(app)
