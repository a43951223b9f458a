"""Write the example data set from statsmodels' copy of it, with readable names and levels."""

from pathlib import Path

import pandas as pd
from statsmodels.datasets import anes96

PARTIES = ["Democrat"] * 2 + ["Independent"] * 3 + ["Republican"] * 2
EDUCATION = ["school"] * 3 + ["college"] * 2 + ["postgraduate"] * 2

survey = anes96.load_pandas().data.drop(columns="logpopul").astype(int)
voters = pd.DataFrame(
    {
        "respondent": survey.index + 1,
        "vote": survey["vote"].map({0: "Clinton", 1: "Dole"}),
        "age": survey["age"],
        "party": survey["PID"].map(dict(enumerate(PARTIES))),
        "education": survey["educ"].map(dict(enumerate(EDUCATION, 1))),
        "income_band": survey["income"],
        "conservatism": survey["selfLR"],
        "news_days": survey["TVnews"],
    }
)
voters.to_csv(Path(__file__).parent.parent / "src/cumulant/examples/voters.csv", index=False)
