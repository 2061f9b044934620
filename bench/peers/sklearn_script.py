"""What a user would write in place of a training job: read, split, scale, fit and score. Prints the accuracy."""

import sys
from hashlib import md5
from io import BytesIO

import numpy as np
import psycopg
from pyarrow import csv
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ESTIMATORS = {
    "gradient_boosting": HistGradientBoostingClassifier(random_state=0),
    "logistic_regression": LogisticRegression(max_iter=1000),
}


def main(url, table, algorithm):
    file = BytesIO()
    statement = f"COPY (SELECT * FROM {table} ORDER BY id) TO STDOUT (FORMAT csv, HEADER)"
    with psycopg.connect(url) as connection, connection.cursor().copy(statement) as copy:
        for block in copy:
            file.write(block)
    file.seek(0)
    ids, *columns, labels = (column.to_numpy() for column in csv.read_csv(file).columns)
    features = np.column_stack(columns)
    is_test = np.array([int(md5(f"0:({id_})".encode()).hexdigest()[:8], 16) for id_ in ids.tolist()]) / 2**32 < 0.2
    model = make_pipeline(StandardScaler(), ESTIMATORS[algorithm]).fit(features[~is_test], labels[~is_test])
    print(model.score(features[is_test], labels[is_test]))


if __name__ == "__main__":
    main(*sys.argv[1:])
