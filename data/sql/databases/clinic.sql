-- Model-written. The people and firms in it are made up.

CREATE TABLE owners (
    id INTEGER PRIMARY KEY,
    full_name TEXT,
    town TEXT
);
INSERT INTO owners VALUES
    (1, 'Mara Quinn', 'Ashby'),
    (2, 'Noel Park', 'Brook End'),
    (3, 'Opal Reyes', 'Ashby'),
    (4, 'Piet Smit', 'Cotham'),
    (5, 'Rosa Tan', 'Ashby'),
    (6, 'Sam Uddin', 'Brook End'),
    (7, 'Tess Vogel', 'Dunmore'),
    (8, 'Uri Weiss', 'Cotham'),
    (9, 'Vera Young', 'Ashby');

CREATE TABLE animals (
    id INTEGER PRIMARY KEY,
    name TEXT,
    species TEXT,
    sex TEXT,
    weight_kg REAL,
    birth_year INTEGER,
    owner_id INTEGER REFERENCES owners(id)
);
INSERT INTO animals VALUES
    (1, 'Biscuit', 'Dog', 'M', 18.2, 2017, 1),
    (2, 'Cleo', 'Cat', 'F', 4.1, 2020, 1),
    (3, 'Dot', 'Rabbit', 'F', 1.8, 2022, 2),
    (4, 'Fergus', 'Dog', 'M', 32.5, 2015, 3),
    (5, 'Gizmo', 'Cat', 'M', 5.6, 2012, 4),
    (6, 'Hazel', 'Dog', 'F', 9.4, 2021, 5),
    (7, 'Inky', 'Cat', 'F', 3.3, 2023, 5),
    (8, 'Juno', 'Dog', 'F', 24.0, 2019, 5),
    (9, 'Kiwi', 'Parrot', 'M', 0.4, 2009, 6),
    (10, 'Loki', 'Dog', 'M', 12.7, 2022, 7),
    (11, 'Maple', 'Rabbit', 'F', 2.3, 2021, 3),
    (12, 'Nell', 'Dog', 'F', 27.9, 2018, 2),
    (13, 'Otto', 'Cat', 'M', 6.2, 2016, 6);

CREATE TABLE vets (
    id INTEGER PRIMARY KEY,
    surname TEXT,
    specialty TEXT,
    hired_year INTEGER
);
INSERT INTO vets VALUES
    (1, 'Abara', 'general', 2011),
    (2, 'Brandt', 'surgery', 2018),
    (3, 'Costa', 'dental', 2021),
    (4, 'Dietz', 'general', 2015),
    (5, 'Evans', 'surgery', 2024),
    (6, 'Farah', 'general', 2020);

CREATE TABLE visits (
    id INTEGER PRIMARY KEY,
    animal_id INTEGER REFERENCES animals(id),
    vet_id INTEGER REFERENCES vets(id),
    visit_date TEXT,
    reason TEXT,
    fee REAL,
    paid TEXT
);
INSERT INTO visits VALUES
    (1, 10, 4, '2024-12-06', 'vaccination', 70, 'N'),
    (2, 3, 1, '2023-10-27', 'check-up', 35, 'N'),
    (3, 5, 1, '2024-04-12', 'check-up', 75, 'Y'),
    (4, 7, 4, '2023-08-04', 'injury', 165, 'Y'),
    (5, 4, 6, '2023-06-20', 'x-ray', 185, 'Y'),
    (6, 10, 1, '2023-04-28', 'check-up', 160, 'N'),
    (7, 9, 4, '2024-04-09', 'injury', 195, 'Y'),
    (8, 9, 4, '2024-09-08', 'check-up', 95, 'N'),
    (9, 2, 2, '2023-03-18', 'check-up', 190, 'Y'),
    (10, 8, 4, '2024-06-11', 'check-up', 220, 'Y'),
    (11, 3, 6, '2023-10-18', 'x-ray', 200, 'Y'),
    (12, 4, 4, '2023-07-28', 'x-ray', 30, 'Y'),
    (13, 9, 4, '2023-10-19', 'x-ray', 85, 'Y'),
    (14, 2, 3, '2023-05-12', 'check-up', 130, 'N'),
    (15, 7, 1, '2024-05-04', 'x-ray', 115, 'Y'),
    (16, 9, 1, '2023-02-14', 'check-up', 150, 'Y'),
    (17, 3, 4, '2023-02-15', 'check-up', 225, 'N'),
    (18, 3, 1, '2024-07-26', 'vaccination', 170, 'Y'),
    (19, 7, 6, '2024-02-07', 'injury', 125, 'Y'),
    (20, 2, 1, '2024-12-20', 'check-up', 90, 'Y'),
    (21, 5, 4, '2023-02-11', 'vaccination', 180, 'Y'),
    (22, 2, 3, '2024-11-12', 'check-up', 235, 'Y'),
    (23, 7, 4, '2023-04-12', 'check-up', 45, 'Y'),
    (24, 2, 6, '2023-11-19', 'injury', 55, 'Y'),
    (25, 10, 4, '2024-01-11', 'check-up', 135, 'Y'),
    (26, 9, 4, '2023-06-04', 'vaccination', 210, 'N'),
    (27, 7, 1, '2023-04-01', 'x-ray', 230, 'Y');
