# The thresholds were chosen on this set. A language model wrote the texts and the queries, and labelled them.
facts:  # a memory, and queries that it answers
  The logo colour is teal.: [what colour is our logo, brand palette]
  The user's dog is called Biscuit.: [name of my pet, who is Biscuit]
  Invoices are paid on the first Monday of each month.: [when do suppliers get their money, invoice schedule]
  Deploys to production need two approvals.: [who has to sign off a release, can I deploy alone]
  The user is allergic to peanuts.: [any food restrictions, what should I avoid when ordering dinner]
  Prefers window seats on long flights.: [book a plane seat, travel preferences]
  The staging database runs PostgreSQL 16 on db2.internal.: [which postgres version, db2.internal]
  Maria leads the payments team.: [who is in charge of payments, Maria]
  The user's daughter turns nine on 14 March.: [my kid's birthday, how old is my child]
  Use tabs, not spaces, in the Makefiles.: [indentation style, makefile conventions]
  The office wifi password is on the fridge.: [how do I get online at work, wifi]
  The user drives a 2019 Toyota Corolla.: [what car do I have, vehicle details for the insurance form]
  Error E4012 means that the licence server is unreachable.: [E4012, cannot reach licensing]
  Backups are kept in the Frankfurt bucket for 35 days.: [backup retention, where could I restore last week's data from]
  The user is learning Portuguese.: [which languages do I study, hobbies]
  Replies should be short and without emoji.: [how does the user like answers to be written, tone and style]
  The dentist is Dr Okafor on Mill Lane.: [who looks after my teeth, dentist address]
  The quarterly report goes to the board by the 10th.: [deadline for the board report, when is the Q3 summary due]
  "Postmortem, 3 May: checkout was down for 40 minutes because a TLS certificate expired on the load balancer. We added an alert 30 days before expiry, and Jonas owns renewals.": [why did the shop go offline, who renews certificates]
  The ticket for the flaky upload test is QA-771.: [can you remind me what QA-771 was all about and whether it is urgent]
  Zbigniew has the admin rights for Grafana.: [I am writing an email to Zbigniew and need some background]
  Use type hints in new modules.: [coding style for Python]
  The user runs 5 km every morning.: [exercise routine, do I do any sport]
unanswerable:
  - what is my blood type
  - passport number
  - who is my landlord
  - how do I descale the kettle
  - favourite film
  - what is the capital of Peru
  - my shoe size
  - which Kubernetes ingress do we use
  - when is my wedding anniversary
  - what is my mother's name
  - how much is the rent
  - tax identification number
  - what colour is my front door
  - who leads the marketing team
  - volcanic eruptions
  - what time does the library close
  - which guitar strings do I buy
  - where did I go to school
  - is the Redis cache encrypted
  - what is my salary
  - office dress code
  - my morning medication
  - window cleaner
  - board games that I own
  - team building budget
  - short stories
  - monthly bus pass
  - car park
updates:  # a fact, its newer version, and a query
  - [The API rate limit is 100, The API rate limit is 500, what is the API rate limit]
  - [The standup is at 9:30., The standup has moved to 10:15., when is the standup]
  - [The user lives in Berlin., The user lives in Munich., where do I live]
  - [Our CI runs on Jenkins., Our CI now runs on GitHub Actions., what do we use for CI]
  - [The project deadline is 5 June., The project deadline was pushed back to 19 July., project deadline]
  - [Sam's phone number is 555 0101., Sam's new phone number is 555 0188., how do I call Sam]
  - [The user's favourite editor is Vim., The user's favourite editor is Zed., which editor do I like]
  - [The Pro plan costs $20 a month., "Since October, the Pro plan costs $25 a month.", price of the Pro plan]
  - [Priya is on call this week., Tomas is on call this week., who is on call]
  - [The minimum Python version is 3.9., We require Python 3.11 or later., which Python version do we need]
lookalikes:  # a fact, a newer one that is like it but about something else, and a query for the first
  - [Ann's extension is 204., Bob's extension is 317., Ann's extension]
  - [The test server listens on port 8080., The metrics server listens on port 9090., which port does the test server use]
  - [The user's brother is a nurse., The user's sister is a pilot., what is my brother's job]
  - [The Paris shop opens at nine., The Rome shop opens at ten., opening time of the shop in France]
  - [The upload limit for images is 5 MB., The upload limit for videos is 200 MB., how large can a photo be]
  - [The user likes tea in the morning., The user likes wine in the evening., what do I drink at breakfast]
manual:  # a file of the Python tutorial, and queries that it answers
  errors: [how do I catch an exception, run cleanup code whatever happens]
  venv: [keep each project's packages separate, pip freeze]
  floatingpoint: [why is 0.1 + 0.2 not exactly 0.3]
  classes: [inherit from two parents, private attributes]
  inputoutput: [save data as JSON, pad a number with zeros]
  modules: [what is __init__.py for]
  datastructures: [remove duplicates from a collection, first in first out]
  controlflow: [a function with optional parameters]
  interactive: [tab completion in the shell]
languages:  # a file, its text, and queries in other languages
  ferien.md:
    text: Alle Mitarbeiter haben Anspruch auf 30 Tage bezahlten Urlaub pro Jahr.
    queries: [how many vacation days do I get, annual leave]
  visitors.md:
    text: Visitors get two days of free parking.
    queries: [Wo können Gäste parken]
  portatil.md:
    text: Cada empleado recibe un portátil nuevo cada tres años.
    queries: [when do I get a new laptop, how often are office computers replaced]
  hours.md:
    text: The office is open from eight. New staff get a key on their first day.
    queries: [horaires du bureau]
  formation.md:
    text: Chaque salarié dispose de 1 000 euros par an pour des cours et des conférences.
    queries: [training budget for staff, is there free money for courses]
