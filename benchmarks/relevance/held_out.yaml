# No threshold was chosen on this set. A language model wrote the texts and the queries, and labelled them.
facts:
  The user is a vegetarian.: [do I eat meat, suggest a restaurant for me]
  The spare key is with Mrs Lindqvist next door.: [I am locked out, who has the spare key]
  Pull requests are squashed before merging.: [git merge policy, should I keep my individual commits]
  The user's cat takes thyroid tablets twice a day.: [pet medication, is my cat ill]
  Customer Acme renews its contract every February.: [when does Acme renew, upcoming contract renewals]
  Logs are shipped to Loki and kept for two weeks.: [where do I find the logs, log retention]
  The user plays the cello in an amateur orchestra.: [which instrument do I play, musical interests]
  Expenses over 200 euros need a manager's signature.: [can I buy a monitor without asking, expense approval]
  The user's time zone is Pacific/Auckland.: [what is my local time, timezone]
  Ticket OPS-2291 tracks the slow search page.: [OPS-2291, is anybody working on search performance]
  The user is colour-blind, so charts must not rely on red and green.: [accessibility needs, which colours for the graph]
  The boiler was last serviced in November.: [heating maintenance, when was the boiler checked]
  Kenji wrote the billing service and knows it best.: [who can help with billing, Kenji]
  The user's partner is called Alex.: [who is my spouse, Alex]
  Feature flags are managed in Unleash.: [how do I turn a feature on for some users, feature toggles]
  The user does not take meetings on Fridays.: [when am I unavailable, can we schedule a call on Friday]
  The mobile app is written in Flutter.: [which framework does the iPhone app use, mobile tech stack]
  The user's gym membership ends on 30 September.: [when does my fitness subscription expire, gym]
  "Call with Northwind, 12 August: they want single sign-on before they roll out to 400 staff, and they find the export too slow. Leila will send a proposal by Friday.": [which customer asked for SSO, what is Leila working on]
  The user is reading War and Peace.: [which book am I on, current novel]
  Secrets belong in Vault, never in the repository.: [where do I put an API key, credentials storage]
  The user was born in Nairobi.: [my place of birth, where am I from]
  Bins are collected on Wednesday mornings.: [when do I take out the trash, rubbish day]
  The user wears glasses for driving.: [eyesight, do I need spectacles]
  The warehouse in Leeds ships all UK orders.: [where are British parcels sent from, Leeds]
unanswerable:
  - what is my blood pressure
  - social security number
  - who is my accountant
  - how do I change a tyre
  - favourite ice cream
  - how deep is the Baltic Sea
  - what is my hat size
  - which message queue do we use
  - when is my father's birthday
  - name of my first teacher
  - what is the mortgage rate
  - frequent flyer number
  - what is the parking policy
  - who wrote the login service
  - medieval castles
  - when does the pharmacy open
  - do I have a bicycle
  - which university did I attend
  - is the website translated into Spanish
  - how many employees do we have
  - recipe for pancakes
  - what is the door code
  - am I afraid of spiders
  - stock options vesting
  - which printer is on the second floor
updates:
  - [The session timeout is 15 minutes., The session timeout is 60 minutes., how long is the session timeout]
  - [The user works at Initech., The user works at Globex., where do I work]
  - [The retro is on Tuesday., The retro is on Thursday from now on., which day is the retro]
  - [The default branch is master., The default branch has been renamed to main., name of the default branch]
  - [The marketing budget is 40k., The marketing budget was cut to 25k., how big is the marketing budget]
  - [The user's email is jo@old.example., The user's email is jo@new.example., my email address]
  - [Dana is the user's manager., Farid is the user's manager., who is my boss]
  - [The conference is in Lisbon., The conference will be held in Porto instead., where is the conference]
  - [The user weighs 82 kg., The user weighs 78 kg., my weight]
  - [We host on Heroku., We migrated our hosting to Fly.io., where do we host]
  - [The latest release is 2.3., Version 2.4 is the latest release., latest release]
  - [The user takes sugar in coffee., The user has stopped taking sugar in coffee., how do I take my coffee]
lookalikes:
  - [Room A holds 12 people., Room B holds 30 people., how many fit in room A]
  - [Omar's birthday is 2 May., Lucy's birthday is 9 October., when is Omar's birthday]
  - [The read timeout is 5 seconds., The connect timeout is 2 seconds., read timeout]
  - [The user's son plays football., The user's niece plays tennis., which sport does my boy do]
  - [Shipping to Canada costs $15., Shipping to Japan costs $30., postage to Toronto]
  - [The summer tyres are in the garage., The winter tyres are in the cellar., where are the tyres for warm weather]
  - [Order 1041 was refunded., Order 1042 was delivered., what happened to order 1041]
  - [The free tier has 3 projects., The team tier has 50 projects., how many projects without paying]
manual:
  errors: [define my own error type, attach a note to an exception]
  venv: [install a specific version of a library]
  floatingpoint: [rounding surprises with decimals]
  classes: [write a generator with yield, variables shared by all instances]
  inputoutput: [read a file line by line, f-string]
  modules: [where does import look for files, compiled pyc cache]
  datastructures: [list comprehension, loop over keys and values together]
  controlflow: [match statement, small anonymous function]
  stdlib: [send an email, measure how fast a snippet runs]
  stdlib2: [run tasks in background threads, write log messages]
  interpreter: [declare the encoding of a source file]
languages:  # a file, its text, and queries in other languages
  urlaub.md:
    text: "# Urlaub\n\nAlle Mitarbeiter haben Anspruch auf 30 Tage bezahlten Urlaub pro Jahr. Resturlaub verfällt am 31. März."
    queries: [how many vacation days do I get, combien de jours de congé par an, 年假有多少天]
  frais.md:
    text: "# Notes de frais\n\nLes repas en déplacement sont remboursés jusqu'à 25 euros, sur présentation du reçu."
    queries: [can I claim lunch on a business trip, Erstattung von Essenskosten]
  teletrabajo.md:
    text: "# Teletrabajo\n\nSe puede trabajar desde casa hasta tres días por semana, previo acuerdo con el responsable."
    queries: [remote work policy, можно ли работать из дома]
  hasla.md:
    text: "# Hasła\n\nHasło musi mieć co najmniej dwanaście znaków i trzeba je zmieniać co pół roku."
    queries: [how long must my password be, requisitos de contraseña]
  tingche.md:
    text: "# 停车\n\n员工可以免费使用地下停车场，访客需要在前台登记车牌。"
    queries: [where can I park my car, Parkplatz für Besucher]
  bolezn.md:
    text: "# Болезнь\n\nЕсли вы заболели, сообщите руководителю до десяти утра. Справка от врача нужна с третьего дня."
    queries: [do I need a doctor's note when I am sick, 病気のときは誰に連絡しますか]
  fire.md:
    text: "# Fire safety\n\nWhen the alarm sounds, leave by the stairs and gather in the square opposite."
    queries: [was tun bei Feueralarm, ماذا أفعل عند الحريق]
  kyuryo.md:
    text: "# 給与\n\n給与は毎月25日に銀行口座へ振り込まれます。"
    queries: [when is payday, quando recebo o salário]
