package stream_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/stream"
)

func Example() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	lines := must(broker.DeclareTopic("lines", millrace.TopicConfig{}))
	check(lines.Publish(ctx, millrace.Message{Body: []byte("To be or not to be")}))

	job := stream.NewJob(broker, "word-count", stream.Config{})
	counts := stream.UseTable(job, must(broker.DeclareTable("counts")), stream.Int64())
	words := stream.FlatMap(stream.From(job, lines, stream.String()), strings.Fields)
	stream.Count(words.KeyBy(strings.ToLower), counts)
	check(job.CatchUp(ctx))

	fmt.Println(must(counts.Get("to")), must(counts.Get("not")))
	// Output: 2 1
}

type Order struct {
	Customer string
	Cents    int64
	Express  bool
}

func ExampleStream_Route() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	orders := must(broker.DeclareTopic("orders", millrace.TopicConfig{}))
	express := must(broker.DeclareQueue("express", millrace.QueueConfig{}))
	standard := must(broker.DeclareQueue("standard", millrace.QueueConfig{}))
	check(millrace.PublishJSON(ctx, orders, Order{"ada", 900, true}))
	check(millrace.PublishJSON(ctx, orders, Order{"bo", 0, true}))
	check(orders.Publish(ctx, millrace.Message{Body: []byte("{")}))

	job := stream.NewJob(broker, "dispatch", stream.Config{})
	stream.From(job, orders, stream.JSON[Order]()).
		Filter(func(o Order) bool { return o.Cents > 0 }).
		Route(func(o Order) millrace.Destination {
			if o.Express {
				return express
			}
			return standard
		}, stream.JSON[Order]())
	check(job.CatchUp(ctx))

	fmt.Printf("%s\n", must(express.TryReceive()).Body)
	dead := must(must(broker.Queue("dispatch.dead")).TryReceive())
	fmt.Printf("%s: %s\n", dead.Headers[stream.HeaderReason], dead.Headers[stream.HeaderCause])
	// Output:
	// {"Customer":"ada","Cents":900,"Express":true}
	// undecodable: unexpected end of JSON input
}

func ExampleLookup() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	orders := must(broker.DeclareTopic("orders", millrace.TopicConfig{}))
	labels := must(broker.DeclareQueue("labels", millrace.QueueConfig{}))
	table := must(broker.DeclareTable("addresses"))
	check(broker.Update(ctx, func(tx *millrace.Tx) error { return tx.Put(table, "ada", []byte("1 Mill Lane")) }))
	check(millrace.PublishJSON(ctx, orders, Order{Customer: "ada"}))

	job := stream.NewJob(broker, "labelling", stream.Config{})
	addresses := stream.UseTable(job, table, stream.String())
	byCustomer := stream.From(job, orders, stream.JSON[Order]()).KeyBy(func(o Order) string { return o.Customer })
	stream.Lookup(byCustomer, addresses, func(o Order, address string, found bool) string {
		if !found {
			return o.Customer + " collects"
		}
		return o.Customer + ", " + address
	}).To(labels, stream.String())
	check(job.CatchUp(ctx))

	fmt.Printf("%s\n", must(labels.TryReceive()).Body)
	// Output: ada, 1 Mill Lane
}

func ExampleAggregateIn() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	levels := must(broker.DeclareTopic("levels", millrace.TopicConfig{}))
	peaks := must(broker.DeclareTopic("peaks", millrace.TopicConfig{}))
	for minute, level := range []string{"31", "35", "33"} {
		check(levels.Publish(ctx, millrace.Message{Key: "weir", Body: []byte(level), Time: noon.Add(time.Duration(minute) * time.Minute)}))
	}

	job := stream.NewJob(broker, "peaks", stream.Config{})
	higher := func(a, b int64) int64 { return max(a, b) }
	window := stream.Window{Size: 2 * time.Minute, Hop: time.Minute}
	stream.AggregateIn(stream.From(job, levels, stream.Int64()), window, stream.Int64(), higher, higher).
		To(peaks, stream.JSON[stream.Windowed[int64]]())
	check(job.Seal(ctx, noon.Add(2*time.Minute)))

	for r, err := range peaks.Read(ctx, millrace.ReadOptions{}) {
		check(err)
		fmt.Printf("%s\n", r.Body)
	}
	// Output:
	// {"key":"weir","start":"2024-05-01T11:59:00Z","end":"2024-05-01T12:01:00Z","value":31}
	// {"key":"weir","start":"2024-05-01T12:00:00Z","end":"2024-05-01T12:02:00Z","value":35}
}

func ExampleJoin() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	questions := must(broker.DeclareTopic("questions", millrace.TopicConfig{}))
	answers := must(broker.DeclareTopic("answers", millrace.TopicConfig{}))
	pairs := must(broker.DeclareQueue("pairs", millrace.QueueConfig{}))
	check(answers.Publish(ctx, millrace.Message{Key: "7", Body: []byte("Open.")}))
	check(questions.Publish(ctx, millrace.Message{Key: "7", Body: []byte("The sluice?")}))

	job := stream.NewJob(broker, "pairing", stream.Config{})
	stream.Join(
		stream.From(job, questions, stream.String()), stream.From(job, answers, stream.String()),
		stream.Within{Span: time.Hour}, func(question, answer string) string { return question + " " + answer },
	).To(pairs, stream.String())
	check(job.CatchUp(ctx))

	fmt.Printf("%s\n", must(pairs.TryReceive()).Body)
	// Output: The sluice? Open.
}

func ExampleLeftJoin() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	orders := must(broker.DeclareTopic("orders", millrace.TopicConfig{}))
	payments := must(broker.DeclareTopic("payments", millrace.TopicConfig{}))
	reminders := must(broker.DeclareTopic("reminders", millrace.TopicConfig{}))
	check(orders.Publish(ctx, afterNoon(0, "1", "flour"), afterNoon(2, "2", "bran")))
	check(payments.Publish(ctx, afterNoon(9, "1", "900")))

	job := stream.NewJob(broker, "unpaid", stream.Config{WallClock: true})
	stream.LeftJoin(
		stream.From(job, orders, stream.String()), stream.From(job, payments, stream.Int64()),
		stream.Within{Name: "payment", Span: 15 * time.Minute},
		func(order string, _ int64, paid bool) string {
			if paid {
				return ""
			}
			return order + " is unpaid"
		},
	).Filter(func(reminder string) bool { return reminder != "" }).To(reminders, stream.String())
	check(job.Seal(ctx, noon.Add(time.Hour))) // a service would call Run

	printRecords(ctx, reminders)
	// Output: 12:17 2 bran is unpaid
}

func ExampleSessionsIn() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	clicks := must(broker.DeclareTopic("clicks", millrace.TopicConfig{}))
	visits := must(broker.DeclareTopic("visits", millrace.TopicConfig{}))
	check(clicks.Publish(ctx, afterNoon(0, "ada", "/home"), afterNoon(20, "ada", "/flour"), afterNoon(55, "ada", "/basket")))

	job := stream.NewJob(broker, "visits", stream.Config{})
	concat := func(a, b string) string { return a + b }
	paths := stream.SessionsIn(stream.From(job, clicks, stream.String()),
		stream.Session{Name: "visit", Gap: 30 * time.Minute}, stream.String(), concat, concat)
	stream.Map(paths, func(visit stream.Windowed[string]) string {
		return fmt.Sprint(visit.Value, " in ", visit.End.Sub(visit.Start))
	}).To(visits, stream.String())
	check(job.Seal(ctx, noon.Add(2*time.Hour)))

	printRecords(ctx, visits)
	// Output:
	// 12:50 ada /home/flour in 20m0s
	// 13:25 ada /basket in 0s
}

func ExampleStream_Distinct() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	alarms := must(broker.DeclareTopic("alarms", millrace.TopicConfig{}))
	pages := must(broker.DeclareTopic("pages", millrace.TopicConfig{}))
	check(alarms.Publish(ctx, afterNoon(0, "weir", "high water"), afterNoon(4, "weir", "high water"), afterNoon(11, "weir", "high water")))

	job := stream.NewJob(broker, "paging", stream.Config{})
	stream.From(job, alarms, stream.String()).
		Distinct(stream.Within{Name: "repeats", Span: 10 * time.Minute}, func(alarm string) string { return alarm }).
		To(pages, stream.String())
	check(job.CatchUp(ctx))

	printRecords(ctx, pages)
	// Output:
	// 12:00 weir high water
	// 12:11 weir high water
}

func ExampleWindow_location() {
	ctx := context.Background()
	broker := must(millrace.Open("", &millrace.Options{InMemory: true}))
	defer broker.Close()
	sales := must(broker.DeclareTopic("sales", millrace.TopicConfig{}))
	days := must(broker.DeclareQueue("days", millrace.QueueConfig{}))
	check(sales.Publish(ctx, millrace.Message{Key: "flour", Time: time.Date(2024, 3, 31, 12, 0, 0, 0, time.UTC)}))

	job := stream.NewJob(broker, "daily", stream.Config{})
	day := stream.Window{Name: "day", Size: 24 * time.Hour, Location: must(time.LoadLocation("Europe/Berlin"))}
	stream.CountIn(stream.From(job, sales, stream.Bytes()), day).To(days, stream.JSON[stream.Windowed[int64]]())
	check(job.Seal(ctx, noon))

	fmt.Printf("%s\n", must(days.TryReceive()).Body)
	// Output: {"key":"flour","start":"2024-03-31T00:00:00+01:00","end":"2024-04-01T00:00:00+02:00","value":1}
}

var noon = time.Date(2024, 5, 1, 12, 0, 0, 0, time.UTC)

func afterNoon(minutes time.Duration, key, body string) millrace.Message {
	return millrace.Message{Key: key, Body: []byte(body), Time: noon.Add(minutes * time.Minute)}
}

func printRecords(ctx context.Context, topic *millrace.Topic) {
	for r, err := range topic.Read(ctx, millrace.ReadOptions{}) {
		check(err)
		fmt.Printf("%s %s %s\n", r.Time.Format("15:04"), r.Key, r.Body)
	}
}

// must and check stand for a program's own handling of errors.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
